"""The sharded FAISS index of embeddings.

Vectors are stored in immutable shards. A row's *address* counts through the shards of one
`IndexMetadata`, including tombstoned rows. Above `building.MAX_EXACT_ROWS`, a search shortlists
addresses from compressed *candidate indexes*, and re-ranks them by the stored vectors.
"""
