{
  description = "kernel-builder, with a binary that is already built";

  outputs =
    { self }:
    {
      lib = import ./lib/nix { prebuilt = ./.; };
    };
}
