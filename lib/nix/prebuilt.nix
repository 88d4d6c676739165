# The builder in a folder that `kernel-builder export-flake` wrote.
folder:
let
  facts = builtins.fromJSON (builtins.readFile (folder + "/prebuilt.json"));
  package = builtins.path {
    name = "kernel-builder";
    path = folder + "/prebuilt";
    inherit (facts) sha256;
  };
  # The sandbox has no loader and no C library, so the binary brings its own.
  loader = [
    "${package}/lib/ld.so"
    "--library-path"
    "${package}/lib"
  ];
  isStatic = !builtins.pathExists (folder + "/prebuilt/lib/ld.so");
in
{
  inherit package;
  inherit (facts) system;
  command = (if isStatic then [ ] else loader) ++ [ "${package}/bin/kernel-builder" ];
  certificates = builtins.path {
    name = "certificates.pem";
    path = folder + "/certificates.pem";
  };
}
