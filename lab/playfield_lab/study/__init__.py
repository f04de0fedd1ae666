"""Studies: many runs, of games x variants x seeds."""
