"""Reading, canonical CSR, structure features and a gallery of generators."""
