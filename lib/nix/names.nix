# The name of a compiled variant, as builder/target/name.rs writes it. Versions are major.minor.
{
  backend,
  # Empty for a backend that has none.
  toolkit,
  system,
}:
framework: version:
with builtins;
let
  digits = replaceStrings [ "." ] [ "" ];
  abi = if framework == "torch" && match ".*-linux" system != null then "-cxx11" else "";
  compute = if toolkit == "" then backend else "${backend}-${toolkit}";
  # From joined digits the loader reads one as the framework's major and one as the toolkit's minor, except in rocm714.
  readsBack =
    match "[0-9][.].*" version != null
    && (toolkit == "" || compute == "rocm-7.14" || match ".*[.][0-9]" toolkit != null && compute != "rocm-71.4");
in
rec {
  joined = "${framework}${digits version}${abi}-${if backend == "cuda" then "cu" else backend}${digits toolkit}-${system}";
  name = if readsBack then joined else "${framework}-${version}${abi}-${compute}-cpython-3.9-abi3-${system}";
}
