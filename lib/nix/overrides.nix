# Applies the `torchVersions` of the flake.nix beside this file to the rows beside it. The flake's input is not fetched.
with builtins;
let
  inherit (import ./flake.nix) outputs;
  standIn.lib.genKernelFlakeOutputs = arguments: arguments;
  arguments = outputs (mapAttrs (_: _: standIn) (functionArgs outputs // { kernel-builder = null; }));
in
arguments.torchVersions (fromJSON (readFile ./rows.json))
