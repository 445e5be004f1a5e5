"""The post-LN Transformer and its mixture decoder, in Keras layers."""
