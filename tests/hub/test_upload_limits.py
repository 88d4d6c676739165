"""Uploads that exceed one commit, and commits that exceed the Hub's minute. A loader never sees part of a variant."""

import subprocess
import threading

import pytest
from harness import BINARY, environment, write_tree
from mock_hub import Hub, Response, official
from mock_hub.state import PullRequest
from mock_hub.variants import NOARCH, REPO, make_variant, noise, published

NAMES = [NOARCH, "torch-cuda", "torch-rocm"]
LANDINGS = ["at once", "late", "never"]
OTHER = {"build/torch-xpu/a.py": b"another job's"}


@pytest.fixture(autouse=True)
def long_pages(hub):
    hub.page_size = 1000


def build(folder, count, name=NOARCH):
    """A variant of `count` files in all."""
    files = {f"{number}.txt": "new" for number in range(count - 3)} | {"large.bin": noise(100)}
    return make_variant(folder / "build" / name, files, backend={"type": name.removeprefix("torch-")})


def old_files(count, name=NOARCH):
    return {f"build/{name}/{path}": b"old" for path in ["metadata.json", *(f"old/{n}.txt" for n in range(count - 1))]}


def folder_of(state, name):
    return {path: content for path, content in state.items() if path.startswith(f"build/{name}/")}


def assert_always_whole(hub, old, variants):
    for state in hub.states(REPO, "v1"):
        for variant in variants:
            assert folder_of(state, variant.name) in (folder_of(old, variant.name), published(variant))


def open_titles(hub):
    return {number: each.title for number, each in hub.repo(REPO).pull_requests.items() if each.is_open}


def after_commit(hub, number, act):
    """Calls `act` when that commit has landed, before its reply."""
    hub.intercept("commit", lambda request, answer: (answer(), act())[0], skip=number - 1)


@pytest.mark.parametrize("deleted, pull_requests", [(500, 0), (501, 1)])
def test_a_commit_holds_a_thousand_files_with_the_deleted_ones(hub, unbuilt, upload, deleted, pull_requests):
    old, variant = old_files(deleted + 1), build(unbuilt, 500)
    hub.seed(REPO, "v1", old)
    done = upload()
    assert (done.report["status"], done.report["pull_requests"]) == ("uploaded", [])
    assert hub.states(REPO, "v1") == [old, published(variant)]
    assert len(hub.calls("commit")) == 1 + pull_requests
    assert len(hub.repo(REPO).pull_requests) == pull_requests and not open_titles(hub)


def test_commits_to_a_branch_hold_whole_variants_and_the_card_comes_last(hub, unbuilt, upload):
    variants = [build(unbuilt, 400, name) for name in NAMES]
    write_tree(unbuilt, {"build/CARD.md": "card"})
    hub.seed(REPO)
    hub.fail("commit", 400, skip=1)
    assert "a rerun sends what is missing" in upload("--branch", "main", status=1).stderr
    upload("--branch", "main")
    assert hub.states(REPO, "main") == [{}, published(*variants[:2]), published(*variants) | {"README.md": b"card"}]
    assert not hub.repo(REPO).pull_requests


def test_small_files_count_by_their_bytes_too(hub, unbuilt, upload):
    make_variant(unbuilt / "build" / NOARCH, {f"{number}.txt": b"x" * (1 << 20) for number in range(101)})
    upload()
    assert len(hub.calls("commit")) == 2 and len(hub.repo(REPO).tree("v1")) == 104


@pytest.mark.parametrize("lands", ["at once", "late"])
@pytest.mark.parametrize("count", [5, 1100])
def test_a_new_branch_appears_whole_though_every_commit_answers_504(hub, unbuilt, upload, lands, count):
    variant = build(unbuilt, count)
    hub.seed(REPO, "main", old_files(count, "torch-cuda"))
    hub.time_out(lands)
    assert upload().report["status"] == "uploaded"
    assert hub.states(REPO, "v1") == [published(variant)]
    assert hub.repo(REPO).branches == ["main", "v1"] and len(hub.calls("create_branch")) == 2


def test_retries_are_counted_from_the_last_commit_that_landed(hub, unbuilt, upload):
    variant = build(unbuilt, 500)
    hub.fail("commit", 504, times=4)
    hub.time_out("at once")
    upload()
    assert len(hub.calls("commit")) == 4 + 9 and hub.states(REPO, "v1") == [published(variant)]


@pytest.mark.parametrize("lands", LANDINGS)
@pytest.mark.parametrize("counts", [[450, 450, 450], [1100, 5]], ids=["small variants", "a large variant"])
def test_variants_stay_whole_on_a_slow_hub(hub, unbuilt, upload, lands, counts):
    variants = [build(unbuilt, count, name) for count, name in zip(counts, NAMES, strict=False)]
    old = old_files(20) | old_files(20, "torch-cuda")
    hub.seed(REPO, "v1", old)
    hub.time_out(lands, above=200)
    assert upload().report["status"] == "uploaded"
    assert_always_whole(hub, old, variants)
    assert hub.files(REPO, "v1") == published(*variants) and not open_titles(hub)


@pytest.mark.parametrize("lands", [None, *LANDINGS])
def test_a_pull_request_is_marked_until_it_has_all_its_commits(hub, unbuilt, upload, lands):
    variant = build(unbuilt, 1100)
    repo = hub.seed(REPO, "v1", old_files(20))
    titles = []
    hub.intercept("rename", lambda request, answer: titles.extend(open_titles(hub).values()) or answer())
    if lands:
        hub.time_out(lands, above=200)
    for _ in range(2):
        (opened,) = upload("--create-pr", HF_TOKEN=Hub.GUEST_TOKEN).report["pull_requests"]
        ((number, title),) = open_titles(hub).items()
        assert opened["url"].endswith(f"/{number}") and title.startswith("Upload a build of triple to v1")
    assert titles and all(title.startswith("Unfinished") for title in titles)
    assert hub.states(REPO, "v1") == [old_files(20)]
    repo.merge(number)
    assert hub.files(REPO, "v1") == published(variant)


@pytest.fixture
def large(hub, unbuilt):
    """A variant whose upload to `v1` takes two commits."""
    hub.seed(REPO, "v1", old_files(1000))
    return build(unbuilt, 5)


def test_lost_replies_merge_one_pull_request_once(hub, upload, large):
    for call, times in [("commit", 2), ("rename", 1), ("merge", 1)]:
        hub.lose_reply(call, times=times)
    assert upload().report["status"] == "uploaded"
    assert hub.states(REPO, "v1") == [old_files(1000), published(large)]
    assert hub.clear_faults() == 0 and len(hub.repo(REPO).pull_requests) == 1


@pytest.mark.parametrize("call, skip, status", [("commit", 0, 403), ("commit", 1, 504), ("merge", 0, 400)])
def test_a_pull_request_that_cannot_be_finished_is_closed(hub, upload, large, call, skip, status):
    hub.fail(call, status, skip=skip, times=999)
    complaint = upload(status=1).stderr
    assert f"answered {status}" in complaint and "more changes than one commit holds" in complaint
    assert hub.states(REPO, "v1") == [old_files(1000)] and not open_titles(hub)


@pytest.mark.parametrize("flags", [[], ["--create-pr"]])
def test_a_rerun_closes_the_pull_request_of_a_killed_upload(hub, unbuilt, upload, large, flags):
    reached, killed = threading.Event(), threading.Event()
    hub.intercept("commit", lambda request, answer: reached.set() or killed.wait(60) and None, skip=1)
    with subprocess.Popen([BINARY, "upload", unbuilt, *flags], env=environment(**hub.env())) as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    assert open_titles(hub)[1].startswith("Unfinished") and hub.states(REPO, "v1") == [old_files(1000)]
    upload(*flags)
    assert list(open_titles(hub)) == ([2] if flags else [])
    assert hub.files(REPO, "refs/pr/2" if flags else "v1") == published(large)


def test_a_pull_request_with_a_copied_title_is_never_merged(hub, upload, large):
    repo = hub.repo(REPO)
    repo.pull_requests[1] = PullRequest("A stranger's", "v1", repo.refs["v1"], Hub.GUEST_TOKEN)
    repo.commit("refs/pr/1", repo.tree("v1") | {"extra.py": hub.storage.blobs.add_inline(b"unwanted")})

    def copy_title(request, answer):
        answer()
        repo.pull_requests[1].title = repo.pull_requests[2].title
        return Response({}, 504, {"Retry-After": "0"})

    hub.intercept("commit", copy_title)
    upload()
    assert hub.states(REPO, "v1") == [old_files(1000), published(large)]


@pytest.mark.parametrize("files", [OTHER, {f"build/{NOARCH}/added.py": b"another job's"}], ids=["other", "same"])
def test_a_merge_keeps_other_variants_of_another_job_and_never_mixes_one(hub, upload, large, files):
    after_commit(hub, 1, lambda: hub.seed(REPO, "v1", files))
    upload()
    kept = OTHER if files is OTHER else {}
    assert hub.states(REPO, "v1")[1:] == [old_files(1000) | files, published(large) | kept]
    assert len(hub.repo(REPO).pull_requests) == (1 if kept else 2) and not open_titles(hub)


def test_a_conflict_at_the_last_moment_starts_the_pull_request_again(hub, upload, large):
    theirs = {f"build/{NOARCH}/metadata.json": b"another job's"}
    hub.intercept("merge", lambda request, answer: hub.seed(REPO, "v1", theirs) and answer())
    upload()
    assert hub.states(REPO, "v1")[1:] == [old_files(1000) | theirs, published(large)] and not open_titles(hub)


def test_two_large_uploads_of_the_same_files_both_succeed(hub, unbuilt, upload, large):
    after_commit(hub, 1, lambda: subprocess.run([BINARY, "upload", unbuilt], env=environment(**hub.env()), check=True))
    upload()
    assert hub.states(REPO, "v1") == [old_files(1000), published(large)] and not open_titles(hub)


def test_the_loader_runs_a_variant_that_came_by_a_merge(hub, upload, large):
    upload()
    assert hub.calls("merge") and official.with_kernel(hub, REPO, 1, "print(kernel.triple(14))") == "42\n"
