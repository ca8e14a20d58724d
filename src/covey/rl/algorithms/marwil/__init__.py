"""MARWIL (Wang et al. 2018), and BC, which weighs all steps alike."""
