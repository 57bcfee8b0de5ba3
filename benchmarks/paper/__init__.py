"""The experiments of arXiv 2511.16427, with the default model beside the paper's three."""
