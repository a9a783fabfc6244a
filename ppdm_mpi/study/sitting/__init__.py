"""`ppdm run`: several analyses after one meeting and one consent, with the limits held across them."""
