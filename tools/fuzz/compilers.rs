//! Targets for what compilers print and write.

use std::{collections::BTreeMap, path::Path};

use super::{FuzzTarget, seeds};
use crate::{
    action::{Action, messages},
    backend::{
        cuda::{
            functions,
            nvcc::{front_end, source_paths, steps},
        },
        inspection::Resources,
    },
    compile::blame,
    run::diagnosis,
};

const LOG: &str = r#"In file included from src/a.h:3,
                 from src/a.cpp:1:
src/b.h: In function 'int f()':
src/b.h:4:12: error: 'struct at::A' has no member named 'b'; did you mean 'c'?
    4 |   return a.b;
      |            ^
src/a.cpp:9:1:   required from here
torch/c.h:1:2: note: declared here
src/a.cu(7): error: identifier "x" is undefined
          detected during instantiation of "void g<T>() [with T=int]" at line 9 of src/a.cu
src/a.cu(8): warning #177-D: variable "y" was declared but never referenced
ptxas info    : Used 32 registers
ptxas out/a.ptx, line 3; error   : Unknown modifier
src\a.cpp(3,1): error C2065: 'z': undeclared identifier
error[E0425]: cannot find value `w`
 --> src/lib.rs:1:2
ld: a.o: in function `_Z1fv':
a.cpp:(.text+0x1): undefined reference to `_Z1gv'
"#;
const DRY_RUN: &str = r#"#$ CICC_PATH=cuda/nvvm/bin
#$ g++ -E -D"A=\"b c\"" src/a.cu -o "out/a.ii"
#$ "$CICC_PATH/cicc" -arch compute_90 "out/a.ii" -o "out/a.ptx"
#$ ptxas -arch=sm_90 "out/a.ptx" -o "out/a.cubin"
#$ fatbinary "--image3=kind=elf,file=out/a.cubin"
#$ rm out/a.fatbin
"#;
const CICC: &str = "cicc --c++17 --gnu_version=130400 --orig_src_file_name a.cu -arch compute_90 -m64 -ftz=0 -fmad=1 \
    -maxreg 64 --no-version-ident --include_file_name a.fatbin.c -tused --stub_file_name out/a.c out/a.ii -o out/a.ptx";
const LISTING: &str =
    "\t.file\t1 \"/proc/self/cwd/src/a.cu\"\nREG:32 STACK:16 SHARED:0 CONSTANT[0]:540\n/*00a0*/ STL.64 [R1], R0 ;\n";

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "messages",
        file: "input",
        prepare: |_| LOG.lines().chain([LOG; 8]).map(Vec::from).collect(),
        words: ": ( ) ' ` \" ‘ ’ | \n \r\n \t é src/ error: note: warning 0 99999999999999999999 In --> ::",
        run: |_, input| {
            let (log, root) = (String::from_utf8_lossy(input), Path::new("./kernel"));
            for message in messages::read(&log) {
                message.authors_place();
                message.real_lines(root).for_each(drop);
            }
            blame::of(&log);
            blame::is_refusal(&log);
            diagnosis::first_error(root, &log);
            !messages::errors(&log).is_empty()
        },
    },
    FuzzTarget {
        name: "nvcc",
        file: "input",
        prepare: |_| seeds(&[DRY_RUN, LISTING]),
        words: "#$\t \n \" ' \\ $ = / é out/ : /* */ . LDL.U8 18446744073709551615",
        run: |_, input| {
            let (text, folders) = (String::from_utf8_lossy(input), ["src", "/real"].map(str::to_owned));
            for line in text.lines() {
                source_paths::with_real_path(line, &folders);
                functions::resources(line);
                functions::offset_of(line);
                functions::count_spill(line, &mut Resources::default());
            }
            let listed = steps::parse(&text, &BTreeMap::new()).map(steps::split);
            listed.is_some() || !text.contains("#$")
        },
    },
    FuzzTarget {
        name: "cicc",
        file: "input",
        prepare: |_| vec![CICC.replace(' ', "\n").into_bytes()],
        words: "\n - -- = é out/ \n-arch\n \n-o\n \n-maxreg\n \n--stub_file_name\n \n-generate-line-info\n",
        run: |_, input| {
            let arguments = String::from_utf8_lossy(input).lines().map(str::to_owned).collect();
            front_end::action(&Action::new("cicc", arguments, &BTreeMap::new(), 0)).is_some()
        },
    },
];
