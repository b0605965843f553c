"""The benchmarks in continuous environments: R2R-CE, RxR-CE, PointNav, ObjectNav, IGN and IIGN."""
