# Turns a graph that kernel-builder wrote (builder/run/nix/graph.rs) into store paths and derivations.
{
  builder,
  # The folder with graph.json: a path, or a derivation.
  folder,
  # The kernel's folder, for the headers that its author pins by path.
  kernel ? null,
}:
let
  step = import ./step.nix builder;
  within = name: if builtins.isPath folder then folder + "/${name}" else "${folder}/${name}";
  graph = builtins.fromJSON (builtins.unsafeDiscardStringContext (builtins.readFile (within "graph.json")));
  resolve = builtins.mapAttrs (_: key: nodes.${key});

  make =
    node:
    if node ? files then
      # Copied by content, so that a unit does not depend on the whole graph.
      builtins.path {
        name = "sources";
        path = within node.files;
      }
    else if node ? pin then
      builtins.path {
        name = "pinned-headers";
        path = if builtins.substring 0 1 node.pin == "/" then /. + node.pin else kernel + "/${node.pin}";
        inherit (node.fixed) sha256 recursive;
      }
    else
      step (node // { inputs = resolve node.inputs; });

  nodes = builtins.mapAttrs (_: make) graph.nodes;
in
{
  roots = resolve graph.roots;
  derivations = builtins.removeAttrs nodes (
    builtins.filter (key: !graph.nodes.${key} ? task) (builtins.attrNames nodes)
  );
}
