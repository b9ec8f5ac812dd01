"""From users' files to an LMDB cache of graphs. Internal: the public names are those of `dcgcn_pyg`."""
