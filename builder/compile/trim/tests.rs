//! Small headers in torch's place. In each, what must stay is marked `KEEP` and what must go `DROP`.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::support::files;

fn headers(texts: &[(&str, &str)]) -> (tempfile::TempDir, Headers) {
    let folder = tempfile::tempdir().unwrap();
    texts.iter().for_each(|(path, text)| files::write(&folder.path().join(path), text).unwrap());
    let headers = Headers::open(folder.path()).unwrap();
    (folder, headers)
}

fn overlay(headers: &Headers, unit: &str) -> BTreeMap<String, String> {
    overlay_for(headers, unit, Names::default())
}

fn projects_overlay(headers: &Headers, unit: &str) -> BTreeMap<String, String> {
    let mut names = Names::default();
    names.is_projects = true;
    overlay_for(headers, unit, names)
}

fn overlay_for(headers: &Headers, unit: &str, mut names: Names) -> BTreeMap<String, String> {
    names.add(unit.as_bytes());
    // A header gets a stand-in only if the real one can be read.
    let toolkit = tempfile::tempdir().unwrap();
    files::write(&toolkit.path().join("cublas_v2.h"), "").unwrap();
    names.system.includes.push(toolkit.path().to_owned());
    let files = headers.overlay(&names).unwrap().files;
    files.into_iter().map(|(path, text)| (path, String::from_utf8(text).unwrap())).collect()
}

#[track_caller]
fn check(header: &str, unit: &str) {
    let (_folder, headers) = headers(&[("c10/a.h", header)]);
    check_copy(header, &overlay(&headers, &format!("#include <c10/a.h>\n{unit}"))["c10/a.h"]);
}

#[track_caller]
fn check_projects(header: &str, unit: &str) {
    let (_folder, headers) = headers(&[("c10/a.h", header)]);
    check_copy(header, &projects_overlay(&headers, &format!("#include <c10/a.h>\n{unit}"))["c10/a.h"]);
}

#[track_caller]
fn check_copy(header: &str, copy: &str) {
    assert_eq!(copy.matches('\n').count(), header.matches('\n').count() + 1, "{copy}");
    for (before, after) in header.lines().zip(copy.lines().skip(1)) {
        assert!(!before.contains("KEEP") || before.trim() == after.trim(), "lost {before}\n{copy}");
        assert!(!before.contains("DROP") || !after.contains("DROP"), "kept {before}\n{copy}");
    }
}

#[test]
fn follows_calls_and_keeps_every_overload() {
    let header = "namespace at {
        inline int helper(int x) { return x /* KEEP */; }
        inline int f(int x) { return helper(x) /* KEEP */; }
        template <class T, class = std::enable_if_t<(sizeof(T) > 4)>> T f(T /* KEEP */);
        inline int g(int x) { return x /* DROP */; }
        namespace nn { int f(long /* DROP */); }
    }";
    check(header, "int y = at::f(1); // g nn");
}

#[test]
fn a_method_that_a_macro_makes_virtual_stays() {
    let header = "#ifdef SEALED
    #define maybe_virtual
    #else
    #define maybe_virtual virtual
    #endif
    #define INDIRECTLY maybe_virtual
    struct A {
        maybe_virtual int first() const { return 1 /* KEEP */; }
        int unused() const { return 2 /* DROP */; }
    };
    struct B {
        virtual ~B();
        INDIRECTLY int second(/* KEEP */);
        int unused() const { return 2 /* DROP */; }
    };";
    check(header, "A a; B b;");
}

#[test]
fn a_class_keeps_its_layout_and_what_is_called_unnamed() {
    let header = "struct Base { virtual int id(/* KEEP */); };
    struct A : Base {
        A() : x{1}, y{2} { /* KEEP */ }
        int id() { return 1 /* KEEP */; }
        int unused() const { return 2 /* DROP */; }
        int* begin(/* KEEP */);
        int used(/* KEEP */);
        operator bool(/* KEEP */) const;
        void (*callback)(int /* KEEP */);
        int x, /* KEEP */ y;
    };
    inline int A::used() { return 3 /* KEEP */; }
    struct Buffer : std::streambuf { int overflow(int /* KEEP */); };";
    check(header, "A a; Buffer b; int i = a.used();");
}

#[test]
fn operators_and_specialisations_follow_their_types() {
    let header = "namespace c10 {
        struct A {}; struct B {};
        using Alias = A;
        bool operator==(const Alias& a, const Alias& /* KEEP */);
        bool operator==(const B&, const B& /* DROP */);
        template <class T> bool operator<(T, T /* KEEP */);
        template <class T, class = void> struct Trait {};
        template <> struct Trait<A> { /* KEEP */ };
        template <> struct Trait<B> { /* DROP */ };
        template <class T> struct Trait<T, std::enable_if_t<!std::is_same_v<T, int>>> { /* KEEP */ };
    }
    namespace std { template <> struct hash<c10::A> { /* KEEP */ }; c10::A exp(c10::A /* KEEP */); }";
    check(header, "c10::Trait<c10::A> t;");
}

#[test]
fn pasted_names_count() {
    let header = "#define CONSTANT(name) k##name
        constexpr int kOne = 1 /* KEEP */;
        int long_name(/* KEEP */);
        int other_name(/* DROP */);";
    check(header, "#define JOIN(a, b) a##b\nint x = JOIN(long, _name)() + CONSTANT(One);");
}

#[test]
fn a_macro_call_stays_if_anything_that_it_declares_is_needed() {
    let header = "#define API
        #define DECLARE(name) inline int get_##name() { return 0; }
        #define OPEN(name) namespace name {
        #define CLOSE() }
        OPEN(at /* KEEP */)
        DECLARE(one /* KEEP */)
        DECLARE(two /* DROP */)
        API int three(/* DROP */);
        CLOSE(/* KEEP */)";
    check(header, "int x = at::get_one();");
}

#[test]
fn enumerators_count_wherever_the_macro_that_lists_them_is_defined() {
    let header = "#define FOR_ALL(_) _(ONE) _(TWO)
        enum Token { START = 256 /* KEEP */,
        #define DECLARE(name) name,
            FOR_ALL(DECLARE /* KEEP */)
        #undef DECLARE
        };
        enum Other { THREE /* DROP */ };";
    check(header, "int x = TWO;");
}

#[test]
fn what_is_not_understood_stays_with_its_specialisations() {
    let header = "FOREIGN_MACRO(x /* KEEP */)
        template <class T> struct Trait { /* KEEP */ };
        template <> struct Trait<int> { /* KEEP */ };
        namespace other { struct Trait { /* DROP */ }; }";
    check(header, "");
}

#[test]
fn directives_outlive_the_code_around_them() {
    let header = "inline int f(int x /* DROP */) {
        #define INSIDE KEEP
        #pragma unroll DROP
        #if A // KEEP
          if (x) {
        #else // KEEP
          if (!x) {
        #endif // KEEP
          }
        }
        int g(/* KEEP */);";
    check(header, "int x = g();");
}

#[test]
fn a_template_finds_later_overloads() {
    let (_folder, headers) = headers(&[
        ("c10/early.h", "namespace c10 { void visit(...); template <class T> void walk(T t) { visit(t); } }"),
        ("c10/late.h", "namespace c10 { struct A {}; struct B {}; void visit(A); void visit(B); }"),
    ]);
    let files = overlay(&headers, "#include <c10/early.h>\n#include <c10/late.h>\nvoid f() { walk(c10::A{}); }");
    assert!(files["c10/late.h"].contains("visit(A)") && !files["c10/late.h"].contains("visit(B)"));
}

#[test]
fn an_overlay_does_not_depend_on_earlier_units() {
    let texts = [
        ("c10/a.h", "#pragma once\n#include <cublas_v2.h>\nDECLARE(x) int f(); cublasHandle_t g();"),
        ("c10/b.h", "#pragma once\n#define DECLARE(x) int x;\n#include <c10/a.h>\nstruct f {};"),
    ];
    let ((_first, fresh), (_second, used)) = (headers(&texts), headers(&texts));
    assert!(overlay(&used, "#include <c10/b.h>\nauto x = g();")["c10/a.h"].contains("#include <cublas_v2.h>"));
    let unit = "#include <c10/a.h>\nint y = f();";
    assert_eq!(overlay(&fresh, unit), overlay(&used, unit));
    assert!(!overlay(&fresh, unit)["c10/a.h"].contains("#include <cublas_v2.h>"));
}

#[test]
fn finds_headers_however_they_are_named() {
    let (_folder, headers) = headers(&[("torch/csrc/api/include/torch/all.h", "int f();")]);
    for unit in ["\u{feff}# include\"torch/all.h\"\r\n", "#define H <torch/all.h>\n#include H", "-include\ntorch/all.h"]
    {
        assert_eq!(overlay(&headers, unit)["torch/all.h"], "#include <torch/csrc/api/include/torch/all.h>\n");
    }
    assert!(overlay(&headers, "#include <vector>\n#include <torch/../../outside.h>").is_empty());
}

#[test]
fn a_name_from_any_definition_of_a_macro_is_kept_or_known_to_be_missing() {
    let header = "#ifdef WITH_GFLAGS
        #define DECLARE(name) extern int other_##name;
        #else
        #define DECLARE(name) extern int FLAGS_##name;
        #endif
        DECLARE(level /* KEEP */)
        DECLARE(colour /* DROP */)";
    check(header, "int x = FLAGS_level;");
    let (_folder, headers) = headers(&[("c10/a.h", header)]);
    let mut names = Names::default();
    names.add(b"#include <c10/a.h>");
    assert!(headers.may_hide(&names, "other_level").unwrap() && !headers.may_hide(&names, "levle").unwrap());
}

#[test]
fn a_variable_is_no_type_unless_the_unit_can_see_one_of_its_name() {
    check("namespace torch { struct arg { /* DROP */ }; }", "torch::Tensor arg; auto x = py::arg();");
    check("namespace torch { struct arg { /* KEEP */ }; }", "using namespace torch; void f(const arg);");
}

#[test]
fn a_projects_unit_keeps_what_advances_the_counter() {
    let header = "#define JOIN(a, b) a##b
        #define UNIQUE __COUNTER__
        #define ONCE() static int JOIN(once, UNIQUE);
        namespace c10::inner {
        struct A { /* KEEP */
            void f() { ONCE() /* KEEP */ }
            void g() { /* DROP */ }
        };
        ONCE(/* KEEP */)
        }";
    check_projects(header, "int x = __COUNTER__;");
}

#[test]
fn a_projects_unit_that_detects_gets_all_that_it_can_spell() {
    let header = "struct Hidden { /* KEEP */ };
        struct A {
            Hidden* field;
            int mean(/* KEEP */);
            int median(/* DROP */);
        };";
    check_projects(header, "A a; float mean; template <class T> auto has(T t) -> decltype(ASK(t));");
}

const WITH_PYTHON: [(&str, &str); 4] = [
    ("torch/extension.h", "#include <c10/a.h>\n#include <torch/casters.h>"),
    ("c10/a.h", "struct A {};\n#ifdef HAVE_FORK\nint forks();\n#endif"),
    (
        "torch/casters.h",
        "#include <pybind11/pybind11.h>
        #define IS_NEW PYBIND11_VERSION_HEX > 3
        namespace py = pybind11;
        PYBIND11_DECLARE_HOLDER_TYPE(T, Holder<T>)
        namespace pybind11::detail { template <> struct type_caster<A> : base { bool load(handle); }; }
        int wrap(A);",
    ),
    ("pybind11/pybind11.h", "// real"),
];

#[test]
fn only_a_unit_that_could_tell_gets_python() {
    let (_folder, headers) = headers(&WITH_PYTHON);
    let gets_python = |unit: &str| {
        let files = projects_overlay(&headers, &format!("#include <torch/extension.h>\n{unit}"));
        let is_real = files["pybind11/pybind11.h"].contains("// real");
        assert_eq!(files.contains_key("Python.h"), !is_real, "{unit}");
        for part in ["bool load(handle);", "HOLDER_TYPE"] {
            assert_eq!(files["torch/casters.h"].contains(part), is_real, "{unit}");
        }
        is_real
    };
    for unit in [
        "A a; float px, py;",
        "#include <Python.h>\n#include <pybind11/numpy.h>\nnamespace py = pybind11;",
        "#define PY_SSIZE_T_CLEAN\n#ifdef _WIN32\n#if A\n#else\nPyMODINIT_FUNC f();\n#endif\n#endif",
    ] {
        assert!(!gets_python(unit), "{unit}");
    }
    for unit in [
        "PYBIND11_MODULE(m, m) {}",
        "py::object x;",
        "using namespace py;",
        "int x = wrap({});",
        "int x = forks();",
        "#if IS_NEW\n#endif",
        "#ifdef SIZEOF_LONG\n#endif",
        "#ifdef _WIN32\n#else\nPyObject* x;\n#endif",
        "#define _WIN32\n#ifdef _WIN32\nPyObject* x;\n#endif",
        "#define Py_LIMITED_API 0x030D0000",
        "#include <pybind11/eigen.h>",
        "#include <torch/casters.h>",
        "using namespace std;",
    ] {
        assert!(gets_python(unit), "{unit}");
    }
}

#[test]
fn a_unit_needs_as_much_of_python_as_it_could_notice() {
    let (_folder, headers) = headers(&WITH_PYTHON);
    let need = |unit: &str| {
        let mut names = Names::default();
        names.is_projects = true;
        names.add(unit.as_bytes());
        headers.overlay(&names).unwrap().python
    };
    let with_torch = |unit: &str| need(&format!("#include <torch/extension.h>\n{unit}"));
    assert_eq!(need("#include <vector>\nint Py;"), PythonNeed::None);
    assert_eq!(with_torch("A a; float py;"), PythonNeed::None);
    for unit in ["#include <Python.h>", "#include <pybind11/pybind11.h>", "#if __has_include(<pyconfig.h>)\n#endif"] {
        assert_eq!(need(unit), PythonNeed::Everywhere, "{unit}");
    }
    for unit in [
        "PYBIND11_MODULE(m, m) { m.def(\"f\", &f, py::arg(\"x\"), pybind11::call_guard<py::gil_scoped_release>()); }",
        "using namespace pybind11::literals;",
        "using namespace std;",
    ] {
        assert_eq!(with_torch(unit), PythonNeed::OnHost, "{unit}");
    }
    for unit in [
        "#include <structmember.h>",
        "#include <cpython/code.h>",
        "int x = PY_MINOR_VERSION;",
        "int x = sizeof(PyObject);",
        "int x = sizeof(py::detail::internals);",
        "#ifdef PYBIND11_HAS_SUBINTERPRETER_SUPPORT\n#endif",
        "using namespace py;",
        "namespace other = pybind11;",
        "#define NAMESPACE py",
        "PYBIND11_MODULE(m, m) {} int x = __COUNTER__;",
        "PYBIND11_MODULE(m, m) {} int x = wrap({});",
    ] {
        assert_eq!(with_torch(unit), PythonNeed::Everywhere, "{unit}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_keeps_its_lines(pieces in proptest::collection::vec(proptest::sample::select(PIECES), 0..40)) {
        let text = pieces.join(" ");
        check(&text, &text[..text.floor_char_boundary(text.len() / 4)]);
    }
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "(", ")", "{", "}", "{}", "()", "<", ">", "[", "]", ";", ";", ",", ":", "::", "=", "*", "&", "~", "##", "...", "\n", "\"",
    "'", "/*", "R\"", "\\\n", "a", "b", "M", "M(a)", "struct", "enum", "namespace", "template", "operator", "using", "typedef",
    "friend", "\n#define M(x)", "\n#define a", "\n#if", "\n#else\n", "\n#endif\n", "\n#include", "<c10/a.h>", "\n#", "é",
];
