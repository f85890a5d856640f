"""Adapters for CatBoost and LightGBM with default settings, which accept the same data frames as Voisin."""

import catboost
import lightgbm


class CatBoostAdapter:
    def __init__(self, is_regression):
        model_class = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
        self.model = model_class(verbose=False, allow_writing_files=False)

    def fit(self, X, y):
        nominal_columns = X.select_dtypes("category").columns.tolist()
        self.model.fit(self._prepare_features(X), y, cat_features=nominal_columns)
        self.classes_ = self.model.classes_
        return self

    def predict(self, X):
        return self.model.predict(self._prepare_features(X)).ravel()

    def predict_proba(self, X):
        return self.model.predict_proba(self._prepare_features(X))

    @staticmethod
    def _prepare_features(X):
        """Replace categories with integer codes, because CatBoost rejects missing categorical values."""
        return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")})


class LightGBMAdapter(CatBoostAdapter):
    def __init__(self, is_regression):
        model_class = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
        self.model = model_class(verbose=-1)

    def fit(self, X, y):
        self.model.fit(self._prepare_features(X), y)
        self.classes_ = getattr(self.model, "classes_", None)
        return self

    @staticmethod
    def _prepare_features(X):
        """Rename the columns by index, because LightGBM rejects some characters in column names."""
        return X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)
