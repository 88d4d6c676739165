# A kernel's variants, found without building anything. Tests hold this equal to builder/variants/.
{
  path,
  torchVersions ? rows: rows,
}:
with builtins;
let
  inherit (import ./utilities.nix) matchesGlob readToml unique;
  matrix = import ./matrix.nix;
  settings = readToml (path + "/kernel-builder.toml");
  manifest =
    if pathExists (path + "/build.toml") then
      readToml (path + "/build.toml")
    else
      throw "${toString path} has no build.toml: set `path` to the kernel's folder, and `git add` its files";
  inherit (manifest) general;
  snapshot = matrix.snapshotOf path settings;
  releases = settings.matrix.torch or (attrNames snapshot.torch);
  rows = torchVersions (matrix.withSdks (settings.sdk or { }) (matrix.rows snapshot releases));

  # Editions 1 and 2 have no list of backends.
  isUniversal = general.universal or manifest.torch.universal or false;
  sectionBackends =
    section:
    let
      word = section.backend or section.language or "cuda";
    in
    if word == "cuda-hipify" then [ "cuda" "rocm" ] else [ word ];
  backends =
    general.backends or (
      if isUniversal then
        [ "cpu" "cuda" "metal" "rocm" "xpu" ]
      else
        concatMap sectionBackends (attrValues (manifest.kernel or { }))
    );
  isNoarch = isUniversal || !(manifest ? torch || manifest ? tvm-ffi);
  noarchName = backend: if manifest ? mlx-noarch then "mlx-metal" else "torch-${backend}";

  stableAbi =
    backend:
    let
      given = manifest.torch.stable-abi or null;
    in
    if isAttrs given then given.${backend} or null else given;

  # The `name`, and the `joined` spelling that globs match too.
  namesOf =
    entry:
    if isNoarch then
      rec {
        name = noarchName entry.backend;
        joined = name;
      }
    else if manifest ? tvm-ffi then
      entry.names "tvm-ffi" "0.1"
    else if stableAbi entry.backend != null then
      entry.names "torch-stable-abi" (matrix.majorMinor (stableAbi entry.backend))
    else
      entry.names "torch" entry.torch;

  isBelow = low: high: low != null && high != null && compareVersions (matrix.majorMinor low) (matrix.majorMinor high) < 0;
  isWithin = version: min: max: !isBelow version min && !isBelow max version;
  fits =
    entry:
    !isBelow entry.torch (stableAbi entry.backend)
    && isWithin entry.torch (manifest.torch.minver or null) (manifest.torch.maxver or null)
    && (
      entry.backend != "cuda"
      || isWithin entry.toolkit (general.cuda.minver or general.cuda-minver or null) (general.cuda.maxver or general.cuda-maxver or null)
    );
  isFor =
    system: backend:
    let
      given = settings.matrix.systems or { };
    in
    elem system (if isList given then given else given.${backend} or [ system ]);
  isExcluded = name: any (glob: matchesGlob glob name) (settings.matrix.exclude or [ ]);

  # Best first: in the bundle, buildable, a GPU's, the newest torch, the oldest toolkit.
  rank = entry: [
    (if entry.inBundle then "0" else "1")
    (if entry.hasToolchain then "0" else "1")
    ({ cuda = "0"; rocm = "1"; xpu = "2"; metal = "3"; }.${entry.backend} or "4")
  ];
  isBetter =
    a: b:
    let
      orders = [
        (compareVersions (concatStringsSep "." (rank a)) (concatStringsSep "." (rank b)))
        (compareVersions b.torch a.torch)
        (compareVersions a.toolkit b.toolkit)
      ];
    in
    head (filter (order: order != 0) orders ++ [ 0 ]) < 0;
in
{
  inherit manifest settings;

  on = system: rec {
    # Each has the `name` that it builds, and the `request` that makes kernel-builder build it with that torch.
    entries =
      let
        named = entry: entry // rec {
          inherit (namesOf entry) name joined;
          request = if isNoarch then name else entry.archName;
        };
        isKept =
          entry:
          elem entry.backend backends
          && (isNoarch || fits entry && isFor system entry.backend)
          && !any isExcluded [ entry.name entry.joined ];
      in
      sort isBetter (filter isKept (map named (matrix.entries rows system)));

    # The best entry of each name. A noarch kernel has a variant even for a backend that no torch here has.
    variants =
      let
        noarch = backend: rec {
          inherit backend;
          name = noarchName backend;
          request = name;
          inBundle = true;
        };
        first = name: head (filter (entry: entry.name == name) entries);
      in
      if isNoarch then
        filter (variant: !isExcluded variant.name) (map noarch (unique backends))
      else
        map first (unique (catAttrs "name" entries));
  };
}
