"""The `Run` reader: SQL, cone search, cross-match, similarity and stamp export."""
