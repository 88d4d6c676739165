"""The compilers of a project's build give what the real ones give, and compile nothing twice."""

import os
from pathlib import Path

from harness import CUDA, write_tree
from scripted import members, scripted, unique, units, wheel

# Compiles with a wrapper and then with the real compiler, and wants the same object of both.
BOTH = """
    both() {
      "$@" -o wrapped.o
      KERNEL_BUILDER_WRAPPED=1 "$@" -o real.o
      cmp wrapped.o real.o
    }
    """


def test_every_way_to_find_a_header_gives_the_real_compilers_object(tmp_path):
    script = """
        ln -s ../far/linked.h near/link.h
        both cc -O2 --fast-math -c plain.c
        both c++ -c plain.c
        both cc -x c++ -c plain.c
        both c++ -Inear -I far -iquote quoted -isystem system -idirafter last -Imissing -c search.cpp
        both c++ -Ifar -Inear -iquote quoted -isystem system -idirafter last -c "$PWD/search.cpp"
        CPATH=near:far CPLUS_INCLUDE_PATH=system:last both c++ -iquote quoted -c search.cpp
        both c++ @options.rsp -c search.cpp
        both c++ -include near/twin.h -include system.h -isystem system -c plain.c
        both c++ '-DNAMED="far/twin.h"' -c computed.cpp
        both c++ -Ishadow -c shadowed.cpp
        both c++ -c 'odd name, "quoted".cpp' -DTEXT='"a b $c"' -Wl,-z,now -lm -pipe
        """
    files = {
        "plain.c": f"int size = sizeof('a') + {unique()};\nconst char *name = __FILE__;\n",
        "search.cpp": f"""
            #include <twin.h>
            #include "quoted.h"
            #include <system.h>
            #include <last.h>
            #include <link.h>
            #include "empty/../far/up.h"
            int sum = TWIN + QUOTED + SYSTEM + LAST + LINKED + UP + {unique()};
            #if __has_include(<absent.h>) || !__has_include(<up.h>)
            #error
            #endif
            """,
        "computed.cpp": f"#include NAMED\nint twin = TWIN + {unique()};\n",
        # The standard library includes this name.
        "shadowed.cpp": f"#include <cassert>\n#include <assert.h>\nint mine = MINE + {unique()};\n",
        "shadow/assert.h": "#define MINE 1\n#include_next <assert.h>\n",
        'odd name, "quoted".cpp': f"const char *text = TEXT; int odd = {unique()};\n",
        "options.rsp": "-Inear '-Ifar'\n-iquote quoted -isystem system -idirafter last -O1\n",
        "near/twin.h": "#define TWIN 1\n",
        "far/twin.h": "#define TWIN 2\n",
        "far/linked.h": "#define LINKED 4\n",
        "far/up.h": "#define UP 8\n",
        "empty/keep": "",
        "quoted/quoted.h": "#define QUOTED 16\n",
        "system/system.h": "#define SYSTEM 32\n",
        "last/last.h": "#define LAST 64\n",
    }
    compiled, cached, passed_on = units(wheel(scripted(tmp_path / "project", BOTH + script, files)))
    assert (compiled + cached, passed_on) == (11, 0)


def test_what_an_action_cannot_do_goes_to_the_real_compiler(tmp_path):
    script = """
        both c++ -Ishadow -c unforeseen.cpp
        both cc -c pasted.c
        both cc -c embeds.c
        echo "#include \\"$PWD/value.h\\"" > absolute.c && both cc -c absolute.c
        SOURCE_DATE_EPOCH=1000000000 both cc -c dated.c
        cc -fstack-usage -c plain.c -o usage.o && test -f usage.su
        cc -c plain.c pasted.c && test -f plain.o -a -f pasted.o
        cc -E plain.c | grep -q answer
        cc plain.c -o program && ./program
        """
    files = {
        "plain.c": "int answer; int main() { return answer; }\n",
        "unforeseen.cpp": "#include <cassert>\n#ifndef MINE\n#error\n#endif\n",
        "shadow/assert.h": "#define MINE 1\n#include_next <assert.h>\n",
        "pasted.c": "#define TEXT(x) #x\n#include TEXT(value.h)\n",
        "embeds.c": '__asm__(".incbin \\"value.h\\"");\n',
        "dated.c": "const char *date = __DATE__;\n",
        "value.h": "int value = 7;\n",
    }
    assert units(wheel(scripted(tmp_path / "project", BOTH + script, files))) == (0, 0, 9)


def test_only_what_an_edit_reaches_is_compiled_again(tmp_path):
    script = """
        echo "#define MADE $(cat number)" > made.h
        for name in one two; do cc -I. -MD -MF $name.d -fPIC -c $name.c -o $name.o; done
        grep -q made.h one.d
        cc -shared one.o two.o -o made/both.so
        """
    files = {"one.c": f'#include "made.h"\nint one = MADE + {unique()};\n', "two.c": f"int two = {unique()};\n"}
    project = scripted(tmp_path / "project", script, files | {"number": "1"})
    first = wheel(project)
    assert units(first) == (2, 0, 0)
    library = members(first)["both.so"]
    assert [cell["status"] for cell in wheel(project).json["cells"]] == ["fresh"]

    write_tree(project, {"notes.py": "", "unused.h": ""})
    again = wheel(project)
    assert (units(again), members(again)["both.so"]) == ((0, 2, 0), library)
    write_tree(project, {"number": "2"})
    edited = wheel(project)
    assert units(edited) == (1, 1, 0)
    assert members(edited)["both.so"] != library


def test_one_more_python_compiles_only_what_reads_python(tmp_path):
    script = """
        include=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
        folder=build/temp.$(python -c 'import sys; print(sys.implementation.cache_tag)')
        mkdir -p $folder && echo "#define MADE 1" > $folder/made.h
        cc -I$include -I$folder -fPIC -c plain.c -o plain.o
        cc -I$include -fPIC -c module.c -o module.o
        nvcc -I$include -arch=sm_90 -Xcompiler -fPIC --threads 4 -c kernel.cu -o kernel.o
        c++ -shared *.o -L$CUDA_HOME/lib64 -lcudart -lcuda -o made/all.so
        """
    files = {
        "plain.c": f'#include "made.h"\nint plain = MADE + {unique()};\n',
        "module.c": f'#include <Python.h>\nconst char *python = "Python " PY_VERSION; int salt = {unique()};\n',
        "kernel.cu": f"__global__ void fill(int *out) {{ *out = {unique()}; }}\n",
    }
    project = scripted(tmp_path / "project", script, files)
    assert units(wheel(project, "--archs", "9.0", variant=CUDA)) == (3, 0, 0)
    second = wheel(project, "--archs", "9.0", variant=CUDA, python="3.13")
    assert units(second) == (1, 2, 0)
    steps = second.json["cells"][0]["steps"]
    assert (steps["cicc"]["run"], steps["ptxas"]["run"]) == (0, 0)
    assert b"Python 3.13" in members(second)["all.so"]


def test_gpu_code_is_the_real_nvccs_and_links_across_sources_with_the_same_bytes(tmp_path):
    script = """
        flags="-gencode arch=compute_90,code=sm_90 --compiler-options '-fPIC' --use_fast_math -lineinfo"
        nvcc $flags -c wave.cu -o wrapped.o
        KERNEL_BUILDER_WRAPPED=1 nvcc $flags -c wave.cu -o real.o
        for name in wrapped real; do
          cuobjdump -xelf all $name.o > /dev/null
          readelf -x .text.wave *.cubin > $name.txt 2> /dev/null && rm *.cubin
        done
        grep -q 0x0 real.txt && cmp wrapped.txt real.txt
        for number in 1 2; do nvcc -arch=sm_90 -Xcompiler=-fPIC -DNAME=part$number -dc part.cu -o part$number.o; done
        nvcc -arch=sm_90 -Xcompiler=-fPIC -dlink part1.o part2.o -o linked.o
        c++ -shared part1.o part2.o linked.o wrapped.o -L$CUDA_HOME/lib64 -lcudart -o made/all.so
        """
    files = {
        "wave.cu": 'extern "C" __global__ void wave(float *x) { *x = sinf(*x) / x[1]; }\n',
        "part.cu": "static __device__ int count;\n__global__ void NAME() { count++; }\n",
    }
    project = scripted(tmp_path / "project", script, files)
    first = members(wheel(project, "--archs", "9.0", variant=CUDA))
    write_tree(project, {"notes.txt": ""})
    assert members(wheel(project, "--archs", "9.0", variant=CUDA)) == first
    assert b"/kernel-builder" not in first["all.so"]


def test_openmp_link_time_optimisation_and_atomics_link_as_on_any_machine(tmp_path):
    script = """
        c++ -O2 -flto -fopenmp -fPIC -c main.cpp -o main.o
        c++ -O2 -flto -fopenmp main.o -latomic -o program
        ./program > made/printed.txt
        c++ -O2 -flto -fopenmp -shared main.o -latomic -o made/main.so
        readelf -d made/main.so > made/needed.txt
        """
    source = """
        #include <omp.h>
        #include <atomic>
        #include <filesystem>
        #include <iostream>
        struct Wide { long parts[4]; };
        std::atomic<Wide> wide;
        int main() { std::cout << std::filesystem::path("a/b").filename() << wide.load().parts[0] + omp_in_parallel(); }
        """
    built = wheel(scripted(tmp_path / "project", script, {"main.cpp": source}))
    made = members(built)
    assert made["printed.txt"] == b'"b"0'
    assert b"libgomp.so.1" in made["needed.txt"]
    assert b"libatomic" not in made["needed.txt"]
    assert "manylinux_2_28" in built.json["wheels"][0]


def test_warnings_and_errors_name_the_users_files(tmp_path):
    files = {"code/warns.c": f"int f() {{ int unused = {unique()}; return 0; }}\n"}
    project = scripted(tmp_path / "project", 'cc -Wall -c "$PWD/code/warns.c" -o warns.o', files)
    for _ in ("built", "fresh"):
        assert f"{project}/code/warns.c:1:15: warning: unused variable" in wheel(project).stderr
    write_tree(project, {"code/warns.c": "int one;\nint f() { return missing; }\n"})
    failed = wheel(project, status=1)
    assert f"{project}/code/warns.c:2:18: error: 'missing' undeclared" in failed.stderr
    assert "/kernel-builder/" not in failed.stderr.replace(str(tmp_path), "")


def test_code_for_this_processor_is_never_shared_and_earns_a_warning(tmp_path):
    project = scripted(tmp_path / "project", "cc -march=native -c one.c -o one.o", {"one.c": "int one;\n"})
    built = wheel(project)
    assert units(built) == (0, 0, 1)
    assert "`-march=native`, so the wheel may run only on this machine's processor" in built.stderr


def test_shards_compile_the_gpu_code_and_a_last_build_links_it(tmp_path, new_machine):
    count = 2
    script = """
        for source in *.cu; do nvcc -arch=sm_90 -Xcompiler=-fPIC -c $source -o $source.o; done
        c++ -shared *.o -L$CUDA_HOME/lib64 -lcudart -o made/all.so
        """
    files = {f"{name}.cu": f"__global__ void {name}(int *out) {{ *out = {unique()}; }}\n" for name in "abc"}
    project = scripted(tmp_path / "project", script, files)
    shared = {"KERNEL_BUILDER_SHARED_CACHE": tmp_path / "shared"}
    arguments = ["--archs", "9.0", "--no-cache"]
    shards = [wheel(project, *arguments, "--shard", f"{k + 1}/{count}", variant=CUDA, env=shared) for k in range(count)]
    assert [shard.json["wheels"] for shard in shards] == [[]] * count
    assert sum(units(shard)[0] for shard in shards) == len(files)
    assert max(units(shard)[0] for shard in shards) < len(files)

    machine = new_machine()
    # Its Python is not the subject here, and takes long to make.
    for name in ("environments", "downloads"):
        (machine["KERNEL_BUILDER_CACHE"] / name).symlink_to(Path(os.environ["KERNEL_BUILDER_CACHE"], name))
    assert units(wheel(project, "--archs", "9.0", variant=CUDA, env=shared | machine)) == (0, len(files), 0)
