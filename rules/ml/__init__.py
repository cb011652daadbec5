"""Rules for the operators of ai.onnx.ml, which exports of scikit-learn, XGBoost and LightGBM use."""
