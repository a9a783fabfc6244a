"""The one way out of a site: declared releases, its consent to them, and the sums that carry them."""
