"""A page of another origin can neither read data nor vote."""

import pytest
from starlette.responses import HTMLResponse

from splusdist.explore.app import create_app
from splusdist.explore.votes import VoteLog

SEND_REQUESTS_SCRIPT = """async ([serverUrl, id]) => {
  const getOutcome = (promise) => promise.then(() => "succeeded", () => "failed");
  const loadResource = (tag, src) => new Promise((onload, onerror) =>
    document.body.append(Object.assign(document.createElement(tag), { src, onload, onerror })));
  const body = JSON.stringify({ voter: "intruder", id, jclass: 5 });
  const postVote = (options) =>
    getOutcome(fetch(`${serverUrl}api/votes`, { method: "POST", body, ...options }));
  const imageUrl = `${serverUrl}api/pictures/thumbnail?id=${encodeURIComponent(id)}`;
  return [
    await getOutcome(fetch(`${serverUrl}api/galaxies`).then((response) => response.json())),
    await getOutcome(loadResource("img", imageUrl)),
    await getOutcome(loadResource("script", `${serverUrl}js/dom.js`)),
    await postVote({ headers: { "Content-Type": "application/json" } }),
    await postVote({ mode: "no-cors" }),
    await postVote({ mode: "no-cors", body: new Blob([body]) }),
  ];
}"""


def test_cross_origin_requests_fail(open_page, serve_app, client, finished_run, tmp_path):
    votes_path = tmp_path / "votes.sqlite"
    server_url = serve_app(create_app(str(finished_run), votes_path))
    id = client.get("/api/galaxies").json()["galaxies"][0]["id"]
    html = f'<a href="{server_url}?tab=vote">Vote</a><iframe src="{server_url}"></iframe>'
    page = open_page(serve_app(HTMLResponse(html)))
    assert page.evaluate(SEND_REQUESTS_SCRIPT, [server_url, id]) == ["failed"] * 6
    assert VoteLog(votes_path).read_votes() == []
    assert any("frame-ancestors" in error for error in page.errors)

    # A shared link still opens, and from the server's origin the same requests succeed.
    page.click("a")
    page.wait_for_selector(".welcome")
    outcomes = page.evaluate(SEND_REQUESTS_SCRIPT, [server_url, id])
    assert [outcomes[index] for index in (0, 1, 3)] == ["succeeded"] * 3
    assert VoteLog(votes_path).read_votes()[0].voter == "intruder"
    page.errors.clear()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # through a tunnel
        ({"Host": "[::1]:8750"}, 200),
        ({"Host": "rebound.example:8750", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_host_and_origin_headers_determine_status(client, headers, status):
    assert client.get("/api/galaxies", headers=headers).status_code == status


def test_only_static_directory_is_served(client):
    assert client.get("/js/dom.js").status_code == 200
    for path in ("/%2e%2e/app.py", "/js/..%2f..%2fapp.py", "/votes.sqlite", "/docs"):
        assert client.get(path).status_code == 404
