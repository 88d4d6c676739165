# What `pythonCheckInputs` gets in place of nixpkgs' Python packages: each name stands for its namesake on PyPI.
#
# A set cannot answer to every name, so this one has every word of the kernel's flake.nix.
kernel:
with builtins;
let
  inherit (import ./utilities.nix) forEach readText;
  # A flake may build a kernel in a folder below its own.
  flakeIn =
    folder:
    if pathExists (folder + "/flake.nix") then
      readText (folder + "/flake.nix")
    else if dirOf folder == folder || toString (dirOf folder) == storeDir then
      ""
    else
      flakeIn (dirOf folder);
  words = concatLists (filter isList (split "([A-Za-z_][A-Za-z0-9_-]*)" (flakeIn kernel)));
  # Where nixpkgs has another name.
  renamed = {
    tvm-ffi = "apache-tvm-ffi";
    opencv4 = "opencv-python";
  };
in
forEach words (word: word) // renamed
