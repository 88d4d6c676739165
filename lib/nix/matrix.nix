# The catalogue's snapshots, as the rows that `torchVersions` takes and gives.
with builtins;
let
  inherit (import ./utilities.nix) readText readToml unique;
  snapshots = (readToml ../toolchains/snapshots.toml).snapshot;
  toolchains = (readToml ../toolchains/rows.toml).row;
  last = items: elemAt items (length items - 1);
  # As the binary reads a version: "2" is 2.0, and spaces and leading zeros do not count.
  majorMinor =
    version:
    let
      number = digits: if match "0.+" digits == null then digits else number (substring 1 (-1) digits);
      parts = map number (splitVersion (replaceStrings [ " " "\t" ] [ "" "" ] version)) ++ [ "0" ];
    in
    "${elemAt parts 0}.${elemAt parts 1}";
  withToolkit = [
    "cuda"
    "rocm"
    "xpu"
  ];

  # The date of the builder's node in a kernel's flake.lock, as builder/pin/flake_lock.rs finds it.
  lockedDate =
    path:
    let
      lock = fromJSON (readText path);
      root = lock.nodes.${lock.root};
      follow = input: if isList input then foldl' (node: name: follow node.inputs.${name}) root input else lock.nodes.${input};
      inputs = mapAttrs (_: input: (follow input).locked or { }) (root.inputs or { });
      all = attrValues inputs;
      byRepository = filter (locked: elem (locked.repo or "") [ "kernels" "kernel-builder" ]) all;
      builder = inputs.kernel-builder or (head (byRepository ++ (if length all == 1 then all else [ { } ])));
    in
    if pathExists path then builder.lastModified or 0 else 0;

  # What a torch release has been built for: in `snapshot`, or else in any snapshot or row.
  computes =
    snapshot: torch: system:
    if snapshot.torch ? ${torch} then
      snapshot.torch.${torch}.${system} or [ ]
    else
      unique (
        concatMap (other: other.torch.${torch}.${system} or [ ]) snapshots
        ++ map (row: row.compute) (filter (row: row.torch == torch && row.system == system) toolchains)
      );
in
rec {
  inherit majorMinor;

  systems = [
    "x86_64-linux"
    "aarch64-linux"
    "aarch64-darwin"
  ];

  newest = last snapshots;

  snapshotOf =
    kernel: settings:
    let
      date = lockedDate (kernel + "/flake.lock");
      named = filter (snapshot: snapshot.name == settings.snapshot) snapshots;
      unknown = throw "this kernel-builder does not know snapshot `${settings.snapshot}`: update the flake's input";
    in
    if settings ? snapshot then
      if named == [ ] then unknown else head named
    else if date > 1 then
      last ([ (head snapshots) ] ++ filter (snapshot: snapshot.from <= date) snapshots)
    else
      newest;

  rows =
    snapshot: releases:
    let
      row =
        torch: compute:
        let
          parts = split "-" compute;
        in
        {
          torchVersion = torch;
          systems = filter (system: elem compute (computes snapshot torch system)) systems;
          bundleBuild = true;
        }
        // (if length parts == 1 then { ${compute} = true; } else { "${head parts}Version" = last parts; });
    in
    concatMap (torch: map (row torch) (unique (concatMap (computes snapshot torch) systems))) releases;

  # `rows`, and those that the [sdk] tables of kernel-builder.toml add or give a toolchain.
  withSdks =
    sdks: rows:
    let
      key = compute: "${head (split "-" compute)}Version";
      version = compute: last (split "-" compute);
      added = compute: torch: {
        torchVersion = torch;
        ${key compute} = version compute;
        systems = [ "x86_64-linux" ];
        bundleBuild = true;
      };
      all = unique (rows ++ concatMap (compute: map (added compute) (attrNames (sdks.${compute}.torch or { }))) (attrNames sdks));
      serves =
        row: compute:
        row.${key compute} or null == version compute && (row ? xpuVersion || sdks.${compute}.torch ? ${row.torchVersion});
    in
    map (row: if any (serves row) (attrNames sdks) then row // { hasSdk = true; } else row) all;

  # One row on one system.
  entry = system: row: rec {
    torch = majorMinor row.torchVersion;
    backend = head (
      filter (name: row ? "${name}Version") withToolkit
      ++ filter (name: row.${name} or false) [ "cpu" "metal" "tpu" ]
      ++ [ (throw "a row of `torchVersions` names no backend: ${toJSON row}") ]
    );
    toolkit = if elem backend withToolkit then majorMinor row."${backend}Version" else "";
    inBundle = row.bundleBuild or false;
    ptxas = if row ? ptxasVersion then { ${toolkit} = majorMinor row.ptxasVersion; } else { };
    hasToolchain =
      let
        compute = if toolkit == "" then backend else "${backend}-${toolkit}";
      in
      row.hasSdk or false
      || any (pinned: pinned.torch == torch && pinned.compute == compute && pinned.system == system) toolchains;
    names = import ./names.nix { inherit backend toolkit system; };
    archName = (names "torch" torch).name;
  };

  entries = rows: system: map (entry system) (filter (row: elem system row.systems) rows);
}
