# Makes a derivation that runs one task of kernel-builder. The binary decides everything; see builder/run/nix/.
#
# `builder` is { system, command, package, certificates }, as prebuilt.nix and default.nix make it.
builder:
{
  name,
  task,
  job ? "null",
  inputs ? { },
  fixed ? null,
  salt ? null,
}:
let
  download = {
    outputHash = fixed.sha256;
    outputHashAlgo = "sha256";
    outputHashMode = if fixed.recursive then "recursive" else "flat";
    inputs = builtins.toJSON (inputs // { inherit (builder) certificates; });
    preferLocalBuild = true;
    impureEnvVars = [
      "ALL_PROXY"
      "HTTP_PROXY"
      "HTTPS_PROXY"
      "NO_PROXY"
      "all_proxy"
      "http_proxy"
      "https_proxy"
      "no_proxy"
      "SSL_CERT_FILE"
      "KERNEL_BUILDER_CONDA_CHANNEL"
      "KERNEL_BUILDER_GITHUB"
      "KERNEL_BUILDER_HTTP_TIMEOUT"
      "PIP_INDEX_URL"
      "UV_DEFAULT_INDEX"
      "UV_INDEX_URL"
    ];
  };
in
derivation (
  {
    inherit name job salt;
    inherit (builder) system;
    builder = builtins.head builder.command;
    args = builtins.tail builder.command ++ [
      "derivation"
      task
    ];
    inputs = builtins.toJSON inputs;
    passAsFile = [
      "job"
      "inputs"
    ];
    KERNEL_BUILDER_CACHE = "cache";
    NO_COLOR = "1";
  }
  // (if fixed == null then { } else download)
)
