{
  description = "The relu kernel";

  inputs.kernel-builder.url = "github:kernel-builder/kernel-builder";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
