"""The estimators that users call. They check arguments and call down."""
