# Fails, and says in its log whether it ran in a sandbox.
import ./step.nix (import ./prebuilt.nix ../..) {
  name = "kernel-builder-probe";
  action = "probe";
}
