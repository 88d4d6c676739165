# Fails, and says in its log whether it ran in a sandbox, and how much memory is free there.
{ salt }:
import ./step.nix (import ./prebuilt.nix ../..) {
  inherit salt;
  name = "kernel-builder-probe";
  task = "probe";
}
