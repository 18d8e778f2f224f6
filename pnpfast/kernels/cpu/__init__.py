"""The C++ backend. This file imports nothing, so that `buffer_pool` works without the compiled extension."""
