"""Docker and Kubernetes configurations, validated with the upstream schemas and parsers."""

import importlib.metadata
import logging
import os
import re
import shlex
import subprocess
import sys
import tomllib

import dask
import dockerfile
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker
from distributed.worker_memory import parse_memory_limit
from jsonschema import Draft7Validator
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from splusdist.cli.main import build_parser
from splusdist.dask_runtime.forking import ALLOCATOR_ENVIRONMENT
from splusdist.dask_runtime.start import LOCAL_CLUSTER_CONFIG

CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
LOCAL_ONLY_SETTINGS = ("worker-saturation", "work-stealing-interval", "lost-worker-timeout")
MANIFESTS = ["job.yaml", "gpu-workers.yaml"]


def load_yaml(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def make_strict_schema(schema):
    """Return `schema` with unknown fields as errors, since Kubernetes drops a misspelt field."""
    if not isinstance(schema, dict):
        return schema
    schema = {name: make_strict_schema(part) for name, part in schema.items()}
    if schema.pop("x-kubernetes-int-or-string", None) or schema.get("format") == "int-or-string":
        return {"type": ["integer", "string"]}
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def find_containers(node):
    if isinstance(node, dict):
        yield from node.get("containers", [])
        for part in node.values():
            yield from find_containers(part)


def check_command(arguments):
    """Assert that a command parses, requires TLS, and binds its dashboard to loopback."""
    if arguments[0] == "splusdist":
        assert build_parser().parse_args(arguments[1:]).scheduler.startswith("tls://")
        return
    # dask-cuda cannot be installed beside this Dask; its worker shares the options used here.
    _, program, *options = (word for word in arguments if word != "cuda")
    parser = {"scheduler": dask_scheduler, "worker": dask_worker}[program].main
    parameters = parser.make_context(program, options).params
    assert (
        parameters["dashboard_address"].startswith("127.0.0.1:") and not parameters["preload_argv"]
    )
    if program == "scheduler":
        assert parameters["protocol"] == "tls"
    else:
        assert parameters["scheduler"].startswith("tls://")
        assert parameters["resources"] == ("GPU=1" if "cuda" in arguments else "CPU=1")
        if (
            "cuda" not in arguments
        ):  # by default, Dask divides a container's memory among all the cores
            assert (
                parse_memory_limit(parameters["memory_limit"], 1, 10**4, logger=logging.root)
                >= 1.9e9
            )


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifest_matches_operator_schema(deploy, name):
    manifest = load_yaml(deploy / "kubernetes" / name)
    operator = importlib.metadata.distribution("dask-kubernetes")
    definition = load_yaml(operator.locate_file(f"{CRDS}/{manifest['kind'].lower()}.yaml"))["spec"]
    (version,) = definition["versions"]
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    validator = Draft7Validator(
        make_strict_schema(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )
    validator.validate(manifest["spec"])

    for container in find_containers(manifest):
        assert container["command"][:2] == ["entry.sh", "with-key.sh"]
        check_command(container["args"])
    container["volumeMount"] = container.pop("volumeMounts")
    assert not validator.is_valid(manifest["spec"])


def test_compose_file_matches_schema_and_publishes_no_port(deploy):
    file = deploy / "containers/compose.yaml"
    check_arguments = [
        sys.executable,
        "-m",
        "check_jsonschema",
        "--builtin-schema",
        "compose-spec",
        file,
    ]
    subprocess.run(check_arguments, check=True)
    for name, service in load_yaml(file)["services"].items():
        assert not {"ports", "network_mode"} & set(service)
        assert service["entrypoint"][:2] == ["entry.sh", "with-key.sh"]
        if name != "client":
            check_command(shlex.split(service["command"]))


def test_dockerfile_parses_and_copied_files_are_in_context(deploy):
    steps = dockerfile.parse_file(str(deploy / "containers/Dockerfile"))
    assert {step.cmd.lower() for step in steps} <= set(dockerfile.all_cmds())
    ignore_patterns = (deploy / "containers/Dockerfile.dockerignore").read_text().splitlines()
    context_copies = [step for step in steps if step.cmd == "COPY" and not step.flags]  # no --from
    copied_paths = {source for step in context_copies for source in step.value[:-1]}
    assert copied_paths == {line[1:] for line in ignore_patterns if line.startswith("!")}
    assert all((deploy.parent / source).exists() for source in copied_paths)
    assert all(
        os.access(deploy.parent / name, os.X_OK) for name in copied_paths if name.endswith(".sh")
    )
    for step in steps:
        if step.cmd == "RUN":
            subprocess.run(["sh", "-n", "-c", step.value[0]], check=True)


def test_image_pins_satisfy_package_requirements(deploy):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    requirements = map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["gpu"]
    )
    lines = (deploy / "containers/constraints.txt").read_text().splitlines()
    pins = dict(line.removesuffix(".*").split("==") for line in lines if "==" in line)
    pins["faiss-cpu"] = pins["faiss-gpu"]  # the GPU image substitutes one for the other
    is_pin_allowed = {
        requirement.name: pins[requirement.name] in requirement.specifier
        for requirement in requirements
        if requirement.name in pins
    }
    assert is_pin_allowed == dict.fromkeys(("bokeh", "dask", "dask-cuda", "faiss-cpu", "sep"), True)


def test_image_stages_use_one_supported_python_version(deploy):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    dockerfile_text = (deploy / "containers/Dockerfile").read_text()
    (version,) = set(re.findall(r"^FROM python:([\d.]+)", dockerfile_text, re.MULTILINE))
    assert version in SpecifierSet(project["requires-python"])


def test_example_slurm_jobs_retire_before_time_limit(deploy, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(deploy / "slurm")
    from fleet import ClusterConfig, JobPool

    cluster = ClusterConfig(**tomllib.loads((deploy / "slurm/cluster.toml").read_text()))
    for kind, cores in {"cpu": 16, "gpu": 8}.items():
        script = (
            JobPool(kind, cluster, tmp_path / "key").create_job("tls://head:1", "a").job_script()
        )
        assert f"--cpus-per-task={cores}\n" in script and "-t 240\n" in script
        assert "DURATION=14100s" in script and "--nthreads 1 " in script
        arguments = shlex.split(script.splitlines()[-1])
        assert arguments[0].endswith("with-key.sh")
        check_command(["dask", *["cuda"][: kind == "gpu"], "worker", *arguments[5:]])


def test_cluster_script_binds_to_loopback_and_declares_resources(deploy, tmp_path):
    fake_dask = (
        tmp_path / "dask"
    )  # the script exits with its first process, so each waits for the other
    fake_dask.write_text(f"""#!/bin/sh
        cd {tmp_path}; echo "$@" >$1.part; mv $1.part $1
        until [ -f worker ] && [ -f scheduler ]; do sleep 0.05; done""")
    fake_dask.chmod(0o755)
    subprocess.run([deploy / "cluster.sh", "3", "1"], env={"PATH": f"{tmp_path}:{os.defpath}"})
    for name, program in {"scheduler": dask_scheduler, "worker": dask_worker}.items():
        parameters = program.main.make_context(
            name, (tmp_path / name).read_text().split()[1:]
        ).params
        assert (parameters["host"], parameters["dashboard_address"]) == ("127.0.0.1", "127.0.0.1:0")
    assert [parameters[name] for name in ("n_workers", "resources", "memory_limit")] == [
        "3",
        "CPU=1",
        "3GB",
    ]


def test_worker_env_matches_local_cluster_configuration(deploy, new_key):
    arguments = [deploy / "with-key.sh", new_key(), "env"]
    variables = subprocess.check_output(
        arguments, env={"PATH": os.environ["PATH"]}, text=True
    ).splitlines()
    assert {f"{name}={value}" for name, value in ALLOCATOR_ENVIRONMENT.items()} <= set(variables)
    config = dask.config.collect_env(dict(line.split("=", 1) for line in variables))
    expected = {
        name: value
        for name, value in LOCAL_CLUSTER_CONFIG.items()
        if not name.endswith(LOCAL_ONLY_SETTINGS)
    }
    assert {name: dask.config.get(name, config=config) for name in expected} == expected
