{
  description = "The relu kernel";

  inputs.kernel-builder.url = "flake:kernel-builder";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
