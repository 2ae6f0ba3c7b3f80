def encode_values(values, signature):  # SHIM
    return signature.encode_python(values)
