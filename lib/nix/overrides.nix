# How the `torchVersions` of a kernel's flake.nix changes its variants. The flake's input is not fetched.
{ kernel }:
with builtins;
let
  inherit (import ./utilities.nix) unique without;
  inherit (import ./matrix.nix) systems;
  path = /. + kernel;
  inherit (import (path + "/flake.nix")) outputs;
  standIn.lib.genKernelFlakeOutputs = arguments: arguments;
  arguments = outputs (mapAttrs (_: _: standIn) (functionArgs outputs // { kernel-builder = null; }));

  ours = import ./variants.nix { inherit path; };
  theirs = import ./variants.nix {
    inherit path;
    inherit (arguments) torchVersions;
  };
  all = kernel: concatMap (system: (kernel.on system).variants) systems;
  names = variants: unique (catAttrs "name" variants);
in
rec {
  dropped = without (names (all theirs)) (names (all ours));
  added = without (names (all ours)) (names (all theirs));
  exclude = ours.settings.matrix.exclude or [ ] ++ dropped;
  ptxas =
    let
      wanted = foldl' (all: variant: all // variant.ptxas or { }) { } (all theirs);
    in
    removeAttrs wanted (filter (cuda: ours.settings.ptxas.${cuda} or null == wanted.${cuda}) (attrNames wanted));
}
