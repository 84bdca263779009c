"""`mmbeam batch`: a manifest's rows become jobs, which are run, stored, scored and exported."""
