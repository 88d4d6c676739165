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
  without = unwanted: filter (item: !elem item unwanted);
  optional = condition: item: if condition then [ item ] else [ ];

  # One word for a POSIX shell.
  quote = text: "'${replaceStrings [ "'" ] [ "'\\''" ] "${text}"}'";

  readText = path: replaceStrings [ (fromJSON ''"\ufeff"'') "\r\n" ] [ "" "\n" ] (readFile path);
  readToml = path: if pathExists path then fromTOML (readText path) else { };

  matchesGlob =
    glob: text:
    let
      literal = replaceStrings [ "*" "?" "." "+" "(" ")" "{" "}" "|" "^" "$" "\\" ] [ ".*" "." "\\." "\\+" "\\(" "\\)" "\\{" "[}]" "\\|" "\\^" "\\$" "\\\\" ];
      translate = part: if isList part then replaceStrings [ "[!" ] [ "[^" ] (head part) else literal part;
    in
    match (concatStringsSep "" (map translate (split "([[][^]]+])" glob))) text != null;
}
