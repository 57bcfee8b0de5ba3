"""Reading records, fitting models and scoring them."""
