# From the repository's root:
#   docker build -f deploy/containers/Dockerfile --target cpu -t splusdist:cpu .
#   docker build -f deploy/containers/Dockerfile --target gpu -t splusdist:gpu .

# sep publishes no wheel for Python 3.15. The full image has a C compiler, and the slim one has none.
FROM python:3.15-trixie AS wheels
COPY deploy/containers/constraints.txt /src/
RUN pip wheel --no-deps --constraint /src/constraints.txt --wheel-dir /wheels sep

FROM python:3.15-slim-trixie AS base
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN pip install --no-cache-dir uv==0.14.1
COPY --from=wheels /wheels /wheels
RUN uv pip install --no-deps /wheels/*.whl
# Numba's cache is valid for one CPU type, so name one that every node supports. On Arm: generic.
ARG PROCESSOR=x86-64-v3
ENV NUMBA_CPU_NAME=$PROCESSOR NUMBA_CPU_FEATURES="" SPLUSDIST_WEIGHTS=/opt/splusdist/weights
# Any user id works, and only /tmp must be writable.
ENV HOME=/tmp USER=splusdist
COPY deploy/with-key.sh deploy/worker.env deploy/containers/entry.sh /usr/local/bin/
COPY deploy/containers/constraints.txt deploy/containers/prepare.py pyproject.toml README.md LICENSE /src/
COPY splusdist /src/splusdist
WORKDIR /data
ENTRYPOINT ["entry.sh"]
CMD ["splusdist", "--help"]

FROM base AS cpu
RUN uv pip install --torch-backend cpu --constraints /src/constraints.txt /src \
    && python /src/prepare.py /opt/splusdist
USER 65534:65534

FROM base AS gpu
# faiss-cpu and faiss-gpu own the same files. torch and dask-cuda use CUDA 13; faiss-gpu
# depends on its own CUDA 12 libraries, which are installed beside those.
RUN uv pip install --constraints /src/constraints.txt "/src[gpu]" \
    && python /src/prepare.py /opt/splusdist \
    && uv pip uninstall faiss-cpu \
    && uv pip install --constraints /src/constraints.txt faiss-gpu \
    && python -c "import faiss; faiss.StandardGpuResources"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65534:65534
