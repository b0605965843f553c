"""The benchmarks on viewpoint graphs: R2R, REVERIE, SOON and CVDN."""
