# A kernel's variants by system, each as { entries, variants }. The binary reads the kernel; nothing is compiled.
{
  builder,
  path,
  torchVersions,
}:
with builtins;
let
  inherit (import ./utilities.nix) forEach;
  names = filter (name: pathExists (path + "/${name}")) [ "build.toml" "kernel-builder.toml" "flake.lock" ];
  files = forEach names (name: readFile (path + "/${name}"));
  ask =
    task: rows:
    fromJSON (unsafeDiscardStringContext (readFile (
      import ./step.nix builder {
        inherit task;
        name = "kernel-${task}";
        job = toJSON { inherit files rows; };
      }
    )));
in
if files ? "build.toml" then
  ask "variants" (torchVersions (ask "rows" [ ]))
else
  throw "${toString path} has no build.toml: set `path` to the kernel's folder, and `git add` its files"
