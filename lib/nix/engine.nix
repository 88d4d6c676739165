# What `kernel-builder build --engine nix` evaluates: the store paths of each derivation in a graph.
{ graph, kernel }:
builtins.mapAttrs
  (_: node: {
    derivation = node.drvPath;
    output = node.outPath;
  })
  (import ./graph.nix {
    builder = import ./prebuilt.nix ../..;
    folder = /. + graph;
    kernel = /. + kernel;
  }).derivations
