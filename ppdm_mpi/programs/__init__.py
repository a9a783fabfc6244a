"""One async function for each task, from a site's table in memory. Commands and estimators share them."""
