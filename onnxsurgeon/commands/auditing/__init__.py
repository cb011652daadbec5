"""The steps of `audit`. None of them believes what the circuit folder says about itself."""
