"""Files to DataFrames and back: `reading`, `cells`, `columns`, then `writing`."""
