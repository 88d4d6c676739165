# The few general functions that we would otherwise take from nixpkgs.
with builtins;
rec {
  # { ${name item} = value item; } for each item. Of two with one name, the first wins.
  indexBy =
    name: value: items:
    listToAttrs (
      map (item: {
        name = name item;
        value = value item;
      }) items
    );

  forEach = names: value: indexBy (name: name) value names;
  unique = foldl' (seen: item: if elem item seen then seen else seen ++ [ item ]) [ ];

  # One word for a POSIX shell.
  quote = text: "'${replaceStrings [ "'" ] [ "'\\''" ] "${text}"}'";

  readText = path: replaceStrings [ (fromJSON ''"\ufeff"'') "\r\n" ] [ "" "\n" ] (readFile path);

  # Those that a flake has outputs for.
  systems = [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ];
}
