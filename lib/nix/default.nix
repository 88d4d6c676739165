# The flake's `lib`. Its builder is `prebuilt`, or else `package system`, which gives { package, certificates }.
{
  prebuilt ? null,
  package ? null,
}@flake:
with builtins;
let
  inherit (import ./utilities.nix) forEach systems;

  builderFor =
    prebuilt: system:
    let
      exported = import ./prebuilt.nix prebuilt;
      packaged = flake.package system;
    in
    if prebuilt == null then
      packaged
      // {
        inherit system;
        command = [ "${packaged.package}/bin/kernel-builder" ];
      }
    else if exported.system == system then
      exported
    else
      throw "this kernel-builder was exported on ${exported.system}, and cannot build for ${system}";
in
{
  genKernelFlakeOutputs =
    {
      path,
      self ? { },
      rev ? null,
      # The import check belongs to `kernel-builder build-and-upload`, and needs a torch that no derivation has.
      doGetKernelCheck ? true,
      pythonCheckInputs ? _: [ ],
      pythonNativeCheckInputs ? _: [ ],
      torchVersions ? rows: rows,
      # A folder that `kernel-builder export-flake` wrote.
      prebuilt ? flake.prebuilt or null,
    }:
    let
      # An exported binary lists the variants of every system.
      lister = system: if prebuilt == null then builderFor null system else import ./prebuilt.nix prebuilt;
      listed = system: (import ./variants.nix { inherit path torchVersions; builder = lister system; }).${system};
      # Older flakes pass a short `rev` or a date, for which the loader would refuse the whole variant.
      commit = match "([0-9a-f]{40}|[0-9a-f]{64})(-dirty)?" (toString (self.rev or self.dirtyRev or rev));
      pythonPackages = import ./python-packages.nix path;
      outputs = forEach systems (
        system:
        import ./outputs.nix {
          inherit path;
          inherit (listed system) entries variants;
          builder = builderFor prebuilt system;
          testPackages = pythonCheckInputs pythonPackages ++ pythonNativeCheckInputs pythonPackages;
          revision =
            if commit == null then
              null
            else
              {
                commit = head commit;
                dirty = elemAt commit 1 != null;
              };
        }
      );
    in
    forEach [ "packages" "legacyPackages" "devShells" ] (kind: mapAttrs (_: system: system.${kind}) outputs);

  genFlakeOutputs = throw "`genFlakeOutputs` is now called `genKernelFlakeOutputs`";

  # The newest snapshot's names, by system and backend.
  allBuildVariantsJSON = toJSON (fromJSON (readFile ./all-variants.json));
}
