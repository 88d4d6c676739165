"""Whatever goes wrong, a branch holds its old state or a whole new one, nothing lands twice, and a rerun completes."""

import json
import subprocess
import threading

import pytest
from harness import BINARY, environment, write_tree
from mock_hub import Response
from mock_hub.variants import NOARCH, REPO, make_variant, noise, published

OLD = {f"build/{NOARCH}/old{number}.py": b"old" for number in range(8)}
CALLS = ["refs", "tree", "preupload", "batch", "object", "part", "complete", "verify", "commit"]


@pytest.fixture
def variant(unbuilt):
    write_tree(unbuilt, {"build/CARD.md": "card"})
    return make_variant(unbuilt / "build" / NOARCH, {"whole.bin": noise(100), "parts.bin": noise(200_000)})


@pytest.fixture(params=["existing branch", "new branch"])
def before(request, hub):
    """The states of `v1` so far. The old build is on `v1`, or on `main` for a new `v1` to inherit."""
    hub.seed(REPO, "v1" if request.param == "existing branch" else "main", OLD)
    return hub.states(REPO, "v1")


def assert_landed_once(hub, before, variant):
    assert hub.states(REPO, "v1") == [*before, published(variant)]
    assert [state.get("README.md") for state in hub.states(REPO, "main")].count(b"card") == 1
    assert hub.repo(REPO).branches == ["main", "v1"]


def start(hub, *arguments):
    command = [BINARY, "upload", *arguments]
    return subprocess.Popen(command, env=environment(**hub.env()), stdout=subprocess.PIPE, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_passing_refusals_are_retried(hub, upload, variant, before, status):
    for call in CALLS + ([] if before else ["create_branch", "delete_branch"]):
        hub.fail(call, status, times=2)
    assert upload().report["status"] == "uploaded"
    assert hub.clear_faults() == 0
    assert_landed_once(hub, before, variant)


def test_an_exhausted_quota_is_waited_for_unless_that_takes_too_long(hub, upload, variant):
    hub.fail("refs", 429, {"RateLimit": '"api";r=0;t=0'})
    hub.fail("commit", 429, {"Retry-After": "3600"})
    complaint = upload(status=1).stderr
    assert "Retrying in 1.0 s" in complaint and "again in 60 minutes" in complaint


@pytest.mark.parametrize("call", CALLS)
def test_a_lasting_failure_leaves_the_old_state(hub, upload, variant, before, call):
    # The listing fails on its second page.
    hub.fail(call, 502, skip=call == "tree", times=999)
    failed = upload(status=1)
    assert "answered 502" in failed.stderr and failed.stdout == ""
    assert (failed.report["status"], failed.report["url"], failed.report["committed"]) == ("failed", None, [])
    assert hub.states(REPO, "v1") == before and "README.md" not in hub.files(REPO, "main")
    hub.clear_faults()
    upload()
    assert_landed_once(hub, before, variant)


def test_the_report_tells_what_landed_before_a_failure(hub, upload, variant, before):
    hub.fail("commit", 400, skip=1)
    failed = upload(status=1)
    assert "v1 was uploaded before this" in failed.stderr
    assert (failed.report["status"], failed.report["committed"]) == ("failed", ["v1"])
    assert failed.report["url"].endswith("/tree/v1") and "answered 400" in failed.report["error"]
    upload()
    assert_landed_once(hub, before, variant)


def test_lost_replies_land_nothing_twice(hub, upload, variant, before):
    for call in ["complete", "commit"] + ([] if before else ["create_branch"]):
        hub.lose_reply(call)
    if not before:
        hub.lose_reply("create_branch", skip=1)
    assert upload().report["status"] == "uploaded"
    assert hub.clear_faults() == 0
    assert_landed_once(hub, before, variant)


def test_a_commit_that_lands_after_its_timeout_is_not_repeated(hub, unbuilt, upload):
    variant = make_variant(unbuilt / "build" / NOARCH)
    hub.seed(REPO, "v1", OLD)
    resent, landed = threading.Event(), threading.Event()

    def stall(request, answer):
        resent.wait(60)
        answer()
        landed.set()

    def overtaken(request, answer):
        resent.set()
        landed.wait(60)
        return answer()

    hub.intercept("commit", stall)
    hub.intercept("commit", overtaken)
    assert upload(KERNEL_BUILDER_HTTP_TIMEOUT=1).report["status"] == "uploaded"
    assert landed.is_set() and hub.states(REPO, "v1") == [OLD, published(variant)]


def test_a_lost_reply_opens_no_second_pull_request(hub, upload, variant):
    hub.seed(REPO, "v1", OLD)
    hub.lose_reply("commit")
    hub.intercept("commit", lambda request, answer: answer() and Response({}, 504, {"Retry-After": "0"}))
    opened = upload("--create-pr").report["pull_requests"]
    assert [(each["branch"], each["url"][-1]) for each in opened] == [("v1", "1"), ("main", "2")]
    assert len(hub.repo(REPO).pull_requests) == 2


@pytest.mark.parametrize("call, skip", [("part", 2), ("commit", 0), ("commit", 1)])
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_killed_upload_leaves_a_whole_state(hub, unbuilt, upload, variant, before, call, skip, takes_effect):
    reached, killed = threading.Event(), threading.Event()

    def hold(request, answer):
        if takes_effect:
            answer()
        reached.set()
        killed.wait(60)

    hub.intercept(call, hold, skip=skip)
    with start(hub, unbuilt, "--output-json", unbuilt / "killed.json") as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    assert hub.states(REPO, "v1") in (before, [*before, published(variant)])
    report = json.loads((unbuilt / "killed.json").read_text())
    assert (report["status"], report["committed"]) == ("failed", ["v1"] if (call, skip) == ("commit", 1) else [])
    upload()
    assert_landed_once(hub, before, variant)


@pytest.mark.parametrize("old_branch", ["v1", "main", None])
@pytest.mark.parametrize("other_name", ["torch-cuda", NOARCH])
def test_two_uploads_at_once_both_land_whole(hub, tmp_path, old_branch, other_name):
    if old_branch:
        hub.seed(REPO, old_branch, OLD)
    first = make_variant(tmp_path / "first" / NOARCH, {"first.bin": noise(100, 1)})
    second = make_variant(tmp_path / "second" / other_name, {"second.bin": noise(100, 2)})
    # Neither job may write until both have decided what to write.
    both = threading.Barrier(2, timeout=60)
    for call in ["commit"] if old_branch else ["create_repo", "commit"]:
        hub.intercept(call, lambda request, answer: both.wait() is None or answer(), times=2)

    jobs = [start(hub, variant.parent, "--repo-id", REPO) for variant in (first, second)]
    assert all(job.communicate()[0].startswith(b"Kernel uploaded") for job in jobs)

    states = hub.states(REPO, "v1")[old_branch == "v1" :]
    if other_name == NOARCH:
        assert states in ([published(first), published(second)], [published(second), published(first)])
    else:
        assert states[0] in (published(first), published(second) | (OLD if old_branch == "v1" else {}))
        assert states[1:] == [published(first, second)]
    assert hub.repo(REPO).branches == ["main", "v1"] and len(hub.calls("object")) == 2


def test_parts_travel_together(hub, upload, variant):
    together = threading.Barrier(4, timeout=60)
    hub.intercept("part", lambda request, answer: together.wait() is None or answer(), times=4)
    upload()
    assert not together.broken and hub.clear_faults() == 0


def test_an_expired_storage_address_is_renewed(hub, upload, variant):
    hub.fail("object", 403)
    upload()
    assert len(hub.calls("batch")) == 2
    assert hub.files(REPO, "v1") == published(variant)


@pytest.mark.parametrize("call, name", [("batch", "parts.bin"), ("object", "whole.bin"), ("batch", "__init__.py")])
def test_a_file_that_changes_meanwhile_is_not_published(hub, upload, variant, call, name):
    def rebuild(request, answer):
        response = answer()
        (variant / name).write_bytes(b"rebuilt")
        return response

    hub.intercept(call, rebuild)
    assert f"{name} changed during the upload" in upload(status=1).stderr
    assert hub.repo(REPO).branches == ["main"]


@pytest.mark.parametrize(
    "call, body, complaint",
    [
        ("refs", b"<html>Sign in to this network</html>", "not what the Hub would send"),
        ("preupload", {"files": []}, "did not say how to upload"),
        ("batch", {"objects": []}, "leaves the file out"),
        ("part", b"", "no ETag"),
    ],
)
def test_a_reply_that_makes_no_sense_is_an_error(hub, upload, variant, call, body, complaint):
    hub.intercept(call, lambda request, answer: Response(body))
    assert complaint in upload(status=1).stderr and not hub.calls("commit")
