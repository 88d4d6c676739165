"""Builds a kernel with kernel-builder and with upstream's, on the same compiler, torch, architectures and cores.

    python3 tools/benchmark/run.py KERNEL [--variant V]... [--archs 9.0] [--cases cold,python]

Prints a Markdown table. The kernel is copied, not touched. What it installs stays in target/benchmark/.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import large
import upstream
from measure import Cost, empty_cache, measure

ROOT = Path(__file__).resolve().parents[2]
CASES = ["cold", "python", "host", "archs", "commit", "checkout", "unchanged", "nix", "plan", "download"]
COLUMNS = ["Case", "Wall s", "CPU s", "Peak MB", "Own MB", "Compiled", "Fell back", "cicc", "ptxas"]
COLUMNS += ["Upstream wall s", "Upstream CPU s (to configure)", "Upstream peak MB", "Wall ratio", "CPU ratio"]


def show(case: str, ours: Cost, theirs: tuple[Cost, Cost] | None = None) -> None:
    counts: list[object] = [""] * 4
    if ours.stdout.startswith('{\n  "engine"'):
        variants = json.loads(ours.stdout)["variants"]
        counts = [sum(variant[key] for variant in variants) for key in ("compiled", "fell_back")]
        counts += [sum(it["steps"].get(step, {}).get("run", 0) for it in variants) for step in ("cicc", "ptxas")]
    digits = 1 if ours.cpu >= 2 else 3
    cells = [
        case,
        f"{ours.wall:.{digits}f}",
        f"{ours.cpu:.{digits}f}",
        ours.memory // 10**6,
        ours.own_memory // 10**6,
        *counts,
    ]
    if theirs:
        total = theirs[0] + theirs[1]
        cells += [f"{total.wall:.1f}", f"{total.cpu:.1f} ({theirs[0].cpu:.1f})", total.memory // 10**6]
        cells += [f"{total.wall / ours.wall:.1f}", f"{total.cpu / ours.cpu:.1f}"]
    print("| " + " | ".join(map(str, cells + [""] * (len(COLUMNS) - len(cells)))) + " |", flush=True)


def commit(kernel: Path) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "commit.gpgsign=false"]
    measure("git", *identity, "commit", "--quiet", "--all", "--allow-empty", "--message=next", cwd=kernel)


def set_archs(kernel: Path, archs: list[str]) -> None:
    """Upstream has no flag for this, so both builders get the same edited manifest."""
    text = re.sub(r"(?m)^cuda-capabilities\s*=\s*\[[^\]]*\]", "", (kernel / "build.toml").read_text())
    text = re.sub(r'(?m)^backend\s*=\s*"cuda"', rf"\g<0>\ncuda-capabilities = {json.dumps(archs)}", text)
    (kernel / "build.toml").write_text(text)


def checkout(source: Path, folder: Path, archs: list[str]) -> Path:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".git", "result"))
    shutil.rmtree(folder / "build", ignore_errors=True)
    if archs:
        set_archs(folder, archs)
    measure("git", "init", "--quiet", cwd=folder)
    measure("git", "add", "--all", cwd=folder)
    commit(folder)
    return folder


def edit_python(kernel: Path) -> None:
    with next(kernel.glob("torch-ext/*/__init__.py")).open("a") as file:
        file.write("\n# An edit.\n")
    commit(kernel)


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.variant: str = options.variants[0]
        self.kernel = checkout(options.kernel, work / "ours/kernel", options.archs)
        empty_cache(work / "cache", options.folder / "cache")
        self.environment: dict[str, object] = {
            "KERNEL_BUILDER_CACHE": work / "cache",
            "KERNEL_BUILDER_SHARED_CACHE": "",
        }
        self.remarks: list[str] = []

    def ours(self, *arguments: object, **variables: object) -> Cost:
        return measure(self.options.binary, *arguments, env=self.environment | variables)

    def build(self, *flags: str, kernel: Path | None = None, engine: str = "local", variant: str = "") -> Cost:
        chosen = ["--variant", variant or self.variant, "--engine", engine, "--max-jobs", self.options.jobs]
        return self.ours("build", kernel or self.kernel, *chosen, "--json", *flags)

    def plan(self, variant: str) -> Any:
        return json.loads(self.ours("plan", self.kernel, "--variant", variant, "--json").stdout)["variants"][0]

    def rival(self, variant: str) -> upstream.Upstream:
        options = self.options
        plan = self.plan(variant)
        # torch's wheel wants a CUDA toolkit at configure time, even for a CPU build.
        toolchain = {"cuda": "cuda-13.0"} | plan["toolchain"]
        micromamba = Path(self.ours("fetch", "--tool", "micromamba").stdout.strip(), "bin/micromamba")
        prefix = upstream.install_toolchain(options.folder, micromamba, toolchain)
        program = options.upstream or upstream.install_program(options.folder / "upstream")
        kernel = checkout(options.kernel, self.work / variant / "kernel", options.archs)
        return upstream.Upstream(program, prefix, kernel, plan["backend"], options.jobs)

    def upstreams_cold(self, theirs: upstream.Upstream, variant: str) -> tuple[Cost, Cost]:
        configured = theirs.configure()
        targets = upstream.gpu_targets(json.dumps(self.plan(variant)))
        if theirs.targets() != targets:
            raise SystemExit(f"upstream builds {sorted(theirs.targets())} and we {sorted(targets)}: give --archs")
        return configured, theirs.compile()

    def cold(self) -> upstream.Upstream | None:
        """Builds the variants one after another. Returns upstream's build of the first."""
        rivals = {} if self.options.alone else {variant: self.rival(variant) for variant in self.options.variants}
        total, configuring, compiling = Cost(), Cost(), Cost()
        for variant in self.options.variants:
            ours = self.build("--timings", variant=variant)
            theirs = self.upstreams_cold(rivals[variant], variant) if rivals else None
            show("Cold" if variant == self.variant else "One more torch release", ours, theirs)
            total += ours
            if theirs:
                configuring, compiling = configuring + theirs[0], compiling + theirs[1]
            size = sum(path.stat().st_size for path in (self.kernel / "build" / variant).glob("*.so"))
            beside = f", and upstream's {rivals[variant].library_size():,}" if rivals else ""
            profile = ours.stderr[ours.stderr.find("  Runs ") :].rsplit("\n", 2)[0]
            self.remarks.append(f"The library of {variant} has {size:,} bytes{beside}.\n\n```\n{profile}\n```")
        if len(self.options.variants) > 1:
            show("Cold, all releases", total, (configuring, compiling) if rivals else None)
        return rivals.get(self.variant)

    def edits(self, theirs: upstream.Upstream | None) -> None:
        cases, archs = self.options.cases, self.options.archs
        if "python" in cases:
            edit_python(self.kernel)
            if theirs:
                edit_python(theirs.kernel)
            show("Only Python edited", self.build(), (theirs.configure(), theirs.compile()) if theirs else None)
        units = [unit["source"] for unit in self.plan(self.variant)["units"] if unit["source"].endswith(".cu")]
        if "host" in cases and units:
            unit = max(units, key=lambda unit: (self.kernel / unit).stat().st_size)
            # At the top, so that every line moves.
            edited = self.kernel / unit
            edited.write_text("int host_code_of_the_benchmark() { return 1; }\n" + edited.read_text())
            show(f"Host code of {unit} edited", self.build())
        if "archs" in cases and units and len(archs) > 1:
            set_archs(self.kernel, archs[1:])
            show(f"Architecture {archs[0]} dropped", self.build())
            if self.options.added_arch:
                set_archs(self.kernel, [self.options.added_arch, *archs[1:]])
                show(f"Architecture {self.options.added_arch} added", self.build())

    def run(self) -> None:
        cases = self.options.cases
        self.ours("fetch", self.kernel, *(f"--variant={variant}" for variant in self.options.variants))
        print("| " + " | ".join(COLUMNS) + " |\n|" + " --- |" * len(COLUMNS), flush=True)
        if {"cold", "python", "host", "archs"} & set(cases):
            self.edits(self.cold())
        if {"commit", "checkout", "unchanged"} & set(cases):
            self.build()
        if "commit" in cases:
            commit(self.kernel)
            show("New commit", self.build())
        if "checkout" in cases:
            measure("git", "clone", "--quiet", self.kernel, self.work / "second")
            show("Second checkout", self.build(kernel=self.work / "second"))
        if "unchanged" in cases:
            self.build()
            show("Nothing changed", self.build())
        if "nix" in cases:
            self.nix()
        if "plan" in cases:
            for count in (3000, 30000):
                show(
                    f"Plan {count:,} sources, 14 variants",
                    self.ours("-q", "plan", large.write_with_shared_headers(self.work / str(count), count)),
                )
        if "download" in cases:
            show(
                "Download a toolchain",
                self.ours("fetch", self.kernel, "--variant", self.variant, KERNEL_BUILDER_CACHE=self.work / "empty"),
            )

        for remark in self.remarks:
            print(f"\n{remark}")

    def nix(self) -> None:
        # A store of our own keeps the builds out of a daemon, where their time would not be counted.
        self.environment["NIX_CONFIG"] = f"store = {self.work / 'nix'}\nsubstituters =\nbuild-users-group ="
        warm_up = checkout(ROOT / "kernels/relu", self.work / "warm-up", ["9.0"])
        for source in [*warm_up.glob("c*/relu.*"), warm_up / "torch-ext/binding.cpp"]:
            source.write_text("")
        (warm_up / "torch-ext/binding.cpp").write_text(
            '#include "registration.h"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n'
        )
        self.build(kernel=warm_up, engine="nix")
        show("Cold, `local` engine", self.build("--no-cache"))
        shutil.rmtree(self.kernel / "build")
        show("Cold, `nix` engine", self.build("--no-cache", engine="nix"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernel", type=Path)
    parser.add_argument("--variant", dest="variants", action="append", help="again for each further torch release")
    parser.add_argument("--alone", action="store_true", help="leave upstream out")
    parser.add_argument("--added-arch", help="the one that the case `archs` adds")
    parser.add_argument("--archs", type=lambda text: text.split(","), default=[], help="in place of the kernel's own")
    parser.add_argument("--cases", type=lambda text: text.split(","), default=CASES, help=",".join(CASES))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--binary", type=Path, help="a release build of kernel-builder [default: build it]")
    parser.add_argument("--upstream", type=Path, help="upstream's program [default: install it]")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/benchmark", help="where toolchains go")
    options = parser.parse_args()
    options.variants = options.variants or ["torch213-cxx11-cpu-x86_64-linux"]
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    if "nix" in options.cases and not shutil.which("nix"):
        parser.error("Nix is not installed: leave `nix` out of --cases")
    if not options.binary:
        measure("cargo", "build", "--release", "--locked", cwd=ROOT)
        options.binary = ROOT / "target/release/kernel-builder"
    options.folder = options.folder.resolve()
    with tempfile.TemporaryDirectory() as work:
        Benchmark(options, Path(work)).run()


if __name__ == "__main__":
    main()
