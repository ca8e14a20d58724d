"""Why an agent does not learn: what the evidence shows, with the figure and the next step."""
