"""icefs and Spark on real stores and catalogs."""
