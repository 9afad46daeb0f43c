"""The state of an output directory: its journal, its status and its verification."""
