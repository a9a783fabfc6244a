"""The federation's columns in figures: counts, histograms and quantiles."""
