"""The jobs behind `ppdm dictionary`."""
