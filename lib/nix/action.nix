# One action of `kernel-builder build --engine nix`, as builder/run/nix/actions.rs describes it.
{ file }:
with builtins;
let
  action = fromJSON (unsafeDiscardStringContext (readFile (/. + file)));
  copy = name: folder: builtins.path { inherit name; path = /. + folder; };
in
import ./step.nix (import ./prebuilt.nix ../..) {
  inherit (action) name job salt;
  task = "execute";
  inputs = mapAttrs (_: storePath) action.toolchain // mapAttrs copy action.folders;
}
